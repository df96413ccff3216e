"""Time and memory, compared with other libraries, and scores of exports: python -m benchmarks"""
