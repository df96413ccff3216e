# The eight of the paper's 20 cells whose nu / mu lies between 0.01 and 10.
method: {}
graph: {}
folds: 3
cells:
  - {mu: 1.0e-8, nu: 1.0e-8}
  - {mu: 0.0001, nu: 1.0e-6}
  - {mu: 0.0001, nu: 0.0001}
  - {mu: 0.01, nu: 0.0001}
  - {mu: 0.01, nu: 0.01}
  - {mu: 0.01, nu: 0.1}
  - {mu: 0.1, nu: 0.01}
  - {mu: 0.1, nu: 0.1}
