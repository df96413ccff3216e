# A blend of one candidate without class weights takes the highest calibrated probability.
name: mp_most_probable
class_weight: null
candidates:
  mp: {_target_: measureprop.MeasurePropagation}
