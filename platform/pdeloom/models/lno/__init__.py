"""The latent neural operator of "Latent Neural Operator Pretraining for Solving Time-Dependent
PDEs" (Wang and Wang), with options that make it learn faster."""
