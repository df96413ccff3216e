"""Speed, memory and accuracy, compared with other libraries: python -m benchmarks"""
