name: usps
_target_: table_sets.load_usps
