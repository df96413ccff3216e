"""Verdicts as the report shows them: one row for a claim, at all its budgets of labels."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import pandas as pd

from experiments.findings import Verdict

Key = TypeVar("Key", bound=Hashable)

# The wording of `Verdict.holds`, for the papers' claims and for our own conjectures.
WORDS = {True: "reproduced", False: "**not reproduced**", None: "not testable on this data"}
FOR_OUR_CLAIMS = WORDS | {True: "yes", False: "**no**"}


def _group(verdicts: Iterable[Verdict], key: Callable[[Verdict], Key]) -> dict[Key, list[Verdict]]:
    groups: dict[Key, list[Verdict]] = {}
    for verdict in verdicts:
        groups.setdefault(key(verdict), []).append(verdict)
    return groups


def _describe(verdict: Verdict) -> str:
    if verdict.size:
        return f"**right direction**, but far {verdict.size}"
    words = FOR_OUR_CLAIMS if verdict.is_ours else WORDS
    return words[None if verdict.holds is None else bool(verdict.holds)]


def _describe_claim(verdicts: list[Verdict]) -> str:
    """Describe the verdicts on one claim, and name the budgets only if the verdicts differ."""
    by_words = _group(verdicts, _describe)
    if len(by_words) == 1:
        return next(iter(by_words))
    return "; ".join(
        f"{words} at {', '.join(verdict.budget for verdict in alike)}"
        for words, alike in by_words.items()
    )


def _describe_evidence(verdict: Verdict) -> str:
    return verdict.evidence + (f" (published: {verdict.published})" if verdict.published else "")


def tabulate_evidence(verdicts: list[Verdict]) -> list[pd.DataFrame]:
    """Return a section's claims with their evidence, which has a column for each budget.

    The claims that name no budget get a table of their own.
    """
    tables = []
    for alike in _group(verdicts, lambda verdict: bool(verdict.budget)).values():
        rows = pd.DataFrame(
            {"claim": claim}
            | {one.budget or "ours": _describe_evidence(one) for one in on_claim}
            | {"verdict": _describe_claim(on_claim)}
            for claim, on_claim in _group(alike, lambda verdict: verdict.claim).items()
        )
        tables.append(rows[[*rows.columns.drop("verdict"), "verdict"]])
    return tables


def summarise_claims(by_section: dict[str, list[Verdict]]) -> tuple[str, pd.DataFrame]:
    """Return a sentence that counts the verdicts on the papers' claims, and a table of them."""
    rows, counts = [], Counter[str]()
    for section, verdicts in by_section.items():
        claims = _group((one for one in verdicts if not one.is_ours), lambda one: one.claim)
        for index, (claim, on_claim) in enumerate(claims.items()):
            verdict = _describe_claim(on_claim)
            rows.append({"section": "" if index else section, "claim": claim, "verdict": verdict})
            tested = [one for one in on_claim if one.holds is not None]
            if not tested:
                counts["untested"] += 1
            elif all(one.holds and not one.size for one in tested):
                counts["whole"] += 1
            else:
                counts["part" if any(one.holds for one in tested) else "not"] += 1
    sentence = (
        f"Of these {len(rows)} claims, we reproduce {counts['whole']} wherever we test them, "
        f"{counts['part']} only at some budgets of labels or in direction, and {counts['not']} "
        "not at all."
    )
    if counts["untested"]:
        sentence += f" Our data or hardware cannot test {counts['untested']}."
    return sentence, pd.DataFrame(rows)
