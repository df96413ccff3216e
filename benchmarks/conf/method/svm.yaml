name: svm
_target_: sklearn.svm.SVC
supervised: true
C: 100
