name: usps
_target_: extra_datasets.load_usps
