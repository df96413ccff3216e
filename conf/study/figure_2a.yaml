title: Accuracy against the labelled fraction, on the paper's grid (2009, Figure 2a)
description: |
  The paper's protocol: MFCCs without speaker normalisation, a Euclidean 10-NN graph of the aligned
  frames of the training and dev speakers, labelled frames drawn at random, and test speakers labelled
  by their 50 nearest nodes. Columns are standardised, with one bandwidth from the data, and the neighbour
  search is the default, approximate one.

  At each fraction, mu and nu are chosen on the dev speakers of the first draw. Of the 20 points
  of the paper's grid we try the eight whose nu / mu is between 0.01 and 10. With the others, labels
  hardly spread, or spread as they do with nu = 0, which has its own curve. The paper prints no grid for the MLP,
  so its L2 weight and its width, of up to 1,024 units, are found by a hill climb.

  MP runs both to convergence and for 20 plain iterations (`method=mp_short`), the fewest that the
  authors' program makes. Converged and with few labels, MP with nu = 0 lets one class take over.
  Stopping early prevents that, as the entropy term does, which would explain why the published curve
  for nu = 0 lies so near MP's. The published MLP at 0.5% scores about what always answering silence
  does, so we take it for a failed baseline.

  The published curves are on TIMIT, from Subramanya and Bilmes (JMLR, 2011), Figure 8.
datasets:
  # A public stand-in for TIMIT. The paper's printed similarity fails; see the study `causes`.
  Mini LibriSpeech: >-
    dataset=librispeech dataset.include_unaligned=false fraction=0.005,0.01,0.05,0.1,0.3
    ~tuned features.normalize=none graph.metric=euclidean graph.bandwidth=rms
methods:
  MP: method=mp tune=paper_cells
  SQ-Loss: method=sq_loss tune=paper_cells
  MLP: >-
    method=mlp +tune.method.l2=[0.001,0.003,0.01,0.03,0.1,0.3,1,3,10] +tune.start.l2=1
    +tune.method.hidden_units=[64,128,256,512,1024] +tune.start.hidden_units=512
  MP, nu = 0: method=mp_no_entropy tune.cells=[{mu:1e-8},{mu:1e-4},{mu:0.01},{mu:0.1}]
  MP, 20 iterations: method=mp_short tune=paper_cells
  MP, 20 iterations, nu = 0: >-
    method=mp_short_no_entropy tune.cells=[{mu:1e-8},{mu:1e-4},{mu:0.01},{mu:0.1}]
seeds: 3
tune_once: true
reference: MP
x: fraction
published: published/figure_2a.csv
