extends: kernels
datasets: {"3,000 images": null, "70,000 images": dataset.n_samples=70000}
methods: {BNSM: null, "S3PCM, Gaussian basis": null}
seeds: 3
