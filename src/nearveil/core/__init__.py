"""What every layer shares: files, threads, kernels, rows of numbers and checks of options."""
