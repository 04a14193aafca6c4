# The peers. Create with `micromamba create -f benches/environment.yml`, and activate it.
name: driftwalk-peers
channels: [conda-forge]
dependencies: [python=3.12, cmdstan, "cmdstanpy<2", pip, {pip: ["bayesloop==2.0.0", jax, numpyro, "arviz[zarr]", msgpack, pandas, scipy, "superstats==0.0.2"]}]
