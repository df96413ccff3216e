name: banking77_tfidf
_target_: extra_datasets.load_banking77_tfidf
