"""The program that runs h5py. It is loaded apart from ckptlens, and imports nothing from it."""
