# A hill climb for measure propagation, far beyond the paper's grid.
method:
  nu_per_mu: [1.0e-7, 3.0e-7, 1.0e-6, 3.0e-6, 1.0e-5, 3.0e-5, 0.0001, 0.0003, 0.001, 0.003, 0.01,
              0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000]
  mu: [1.0e-32, 1.0e-16, 1.0e-8, 0.0001, 0.1, 10, 1000, 100000]
graph: {}
folds: 3
# With few labels, a small nu leaves one class everywhere, and so no slope to climb.
start: {nu_per_mu: 1, mu: 0.0001}
# The method does well at a tiny mu and at a large one, and no climb crosses the valley between.
restarts: [{mu: 1.0e-32}, {mu: 1000}]
