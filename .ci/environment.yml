# ArviZ 1.x needs Python 3.12.
channels: [conda-forge]
dependencies:
  - python=3.12
  - pip
  - r-base
  - r-jsonlite
  - r-loo
  - r-posterior
  - pip: [ruff, mypy, pytest, playwright, polars, pandas-stubs, types-tqdm, "arviz[matplotlib]"]
