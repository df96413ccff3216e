name: suspects
_target_: extra_methods.Suspects
