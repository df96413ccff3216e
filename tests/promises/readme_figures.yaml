# Where each figure of the README comes from, in the order of the README. A key is how a paragraph
# or a table's row begins. A source is a row and a column in the sections of results/ that it links.
# If they lead to several figures, a third entry says which, counting from 0.
speech with transcripts:
  - ["MFCCs: words and dictionary, no labels", "20 ms, %"]
  - ["`mfa train`: words and dictionary, no labels", "20 ms, %"]
speech without:
  - [Whisper, "0.05"]
  - ["MP, our speech defaults", "0.05"]
your own table:
  - [Auto, Credit]
  - [Logistic regression, Credit]
texts:
  - [Auto, all-MiniLM-L6-v2]
  - [Logistic regression, all-MiniLM-L6-v2]
a graph whose nodes have features:
  - [Auto, Cora]
  - [GCN, Cora]
one to three labels a class:
  - [MBO, MNIST]
  - [GraphLearning's MBO, MNIST]
more labels:
  - [MP, "100"]
  - [scikit-learn LabelSpreading, "100"]
a smooth decision function:
  - [S3PCM, "100"]
  - [scikit-learn LabelSpreading, "100"]
On two cores:
  - ["MeasurePropagation, from pixels", time]
  - ["scikit-learn's LabelSpreading, from pixels", time]
Past `memory_limit`:
  - [the whole command, measured]
MP beats SQ-Loss:
  - [MP beats SQ-Loss, "5%", 1]
  - [MP beats SQ-Loss, "5%"]
MP beats the MLP:
  - [MP beats the MLP, "5%", 1]
  - [MP beats the MLP, "5%"]
The entropy term helps:
  - ["The entropy term helps, converged", "5%", 1]
  - ["The entropy term helps, converged", "5%"]
Unlabelled speech helps MP:
  - [Unlabelled speech improves MP, 10 minutes labelled, 1]
  - [Unlabelled speech improves MP, 10 minutes labelled]
Ordering the nodes:
  - [Algorithm 1 keeps the speed-up near linear up to 16 threads, ours, 2]
  - [Algorithm 1 keeps the speed-up near linear up to 16 threads, ours]
MP's accuracy on six benchmark sets:
  - ["MP's accuracy on Digit1, within 2 points", 100 labels, 1]
  - ["MP's accuracy on Digit1, within 2 points", 100 labels]
