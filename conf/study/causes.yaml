title: MP against SQ-Loss, with one thing changed at a time
description: |
  We found no cause for MP's published lead over SQ-Loss. On 30 minutes of aligned speech, with MFCCs
  and 1% of the training frames labelled, one thing is changed at a time from the graph of Figure 2a:
  the similarity, its bandwidth, or the number of unaccelerated iterations. An iteration of MP crosses two
  edges and one of SQ-Loss one, so they are stopped after equally many hops. Both methods are tuned
  anew on dev each time. The two sharpest similarities nearly cut the graph apart, so that
  convergence can take very long; there, both methods stop after 300 accelerated passes.
datasets:
  # Its bandwidth comes out as 9.581, from which the two other bandwidths below are derived.
  Mini LibriSpeech, 30 minutes: >-
    dataset=librispeech_utterances dataset.labelled_minutes=30 dataset.unlabeled_fraction=0
    dataset.test_seed=0 fraction=0.01 features=mfcc
    ~tuned features.normalize=none graph.metric=euclidean graph.bandwidth=rms
methods:
  MP, as in Figure 2a: method=mp tune=climb_mp
  SQ-Loss, as in Figure 2a: method=sq_loss tune=climb_sq_loss
  MP, 20 hops: method=mp tune=climb_mp method.momentum=false method.tol=0 method.max_iter=10
  SQ-Loss, 20 hops: >-
    method=sq_loss tune=climb_sq_loss method.solver=jacobi method.tol=0 method.max_iter=20
  MP, 40 hops: method=mp tune=climb_mp method.momentum=false method.tol=0 method.max_iter=20
  SQ-Loss, 40 hops: >-
    method=sq_loss tune=climb_sq_loss method.solver=jacobi method.tol=0 method.max_iter=40
  MP, a tenfold bandwidth: method=mp tune=climb_mp graph.bandwidth=95.81
  SQ-Loss, a tenfold bandwidth: method=sq_loss tune=climb_sq_loss graph.bandwidth=95.81
  MP, half the bandwidth: method=mp tune=climb_mp graph.bandwidth=4.791 method.max_iter=300
  SQ-Loss, half the bandwidth: >-
    method=sq_loss tune=climb_sq_loss graph.bandwidth=4.791 method.max_iter=300
  MP, full covariance: method=mp tune=climb_mp graph.covariance=full
  SQ-Loss, full covariance: method=sq_loss tune=climb_sq_loss graph.covariance=full
  MP, full covariance and no bandwidth, as printed: >-
    method=mp tune=climb_mp graph.covariance=full graph.bandwidth=1 method.max_iter=300
  SQ-Loss, full covariance and no bandwidth, as printed: >-
    method=sq_loss tune=climb_sq_loss graph.covariance=full graph.bandwidth=1 method.max_iter=300
seeds: 3
tune_once: true
reference: MP, as in Figure 2a
