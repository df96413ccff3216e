title: Speed-up with threads (Subramanya and Bilmes, 2009, Figure 1)
description: |
  The wall time of three iterations of measure propagation, without acceleration, on the graph of
  Figure 2a. As in the paper, each thread takes an equal, contiguous part of
  an unordered graph, and after Algorithm 1 the threads take
  rows in turn. "Algorithm 1 in even parts" separates the effect of the order from that of the
  schedule. Our default has its own order, and deals out blocks of rows.

  The paper adds the time to find the order to every run, and so does `charged_speed_up`.
  `study.metric=solver_speed_up` leaves it out, and `study.metric=charged_seconds` gives the paper's
  second panel. For a method other than measure propagation or SQ-Loss, these time its whole fit.

  The published points are on TIMIT, from Subramanya and Bilmes (JMLR, 2011), Figure 9.
overrides: threads=1,2,4,8,16 decoder=min_duration
datasets:
  # A public stand-in for TIMIT.
  Mini LibriSpeech: >-
    dataset=librispeech dataset.include_unaligned=false fraction=0.05
    ~tuned features.normalize=none graph.metric=euclidean graph.bandwidth=rms
methods:
  shuffled: method=mp_short method.max_iter=3 graph.ordering=shuffled method.schedule=even
  time order: method=mp_short method.max_iter=3 graph.ordering=none method.schedule=even
  Algorithm 1: method=mp_short method.max_iter=3 graph.ordering=overlap method.schedule=interleaved
  Algorithm 1 in even parts: method=mp_short method.max_iter=3 graph.ordering=overlap method.schedule=even
  our default: method=mp_short method.max_iter=3 graph.ordering=multilevel method.schedule=blocked
seeds: 1
reference: Algorithm 1
metric: charged_speed_up
published: published/figure_1.csv
