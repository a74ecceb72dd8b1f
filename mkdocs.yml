# `make docs` builds the manual as a searchable site, in build/site. `mkdocs serve` shows it.
site_name: TLX
site_description: Low-level extensions for Triton
site_dir: build/site
use_directory_urls: false
hooks:
  - scripts/site_pages.py

theme:
  name: material
  font: false # The site loads nothing from other hosts.
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
  features:
    - content.code.copy
    - navigation.sections
    - search.highlight

extra_css:
  - site.css

plugins:
  - search:
      separator: '[\s,:!=\[\]()"`/.]+' # Not at - or _, so that `split-K` is one term.

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

not_in_nav: /source/

nav:
  - Overview: index.md
  - Installing: install.md
  - Performance: performance.md
  - Writing kernels:
      - concepts.md
      - fast-attention.md
      - synchronization.md
      - tile-sizes.md
      - gathers.md
      - grid.md
      - from-meta-tlx.md
      - Tutorials: source/tutorials/index.md
      - Puzzles: source/puzzles/index.md
  - Debugging and tuning:
      - simulator.md
      - debugging.md
      - tuning.md
      - profiling.md
      - check.md
      - bench.md
  - Operators and models:
      - ops.md
      - attention.md
      - decoding.md
      - matmul.md
      - grouped-and-low-bit.md
      - pytorch.md
      - torch-compile.md
  - Other GPUs:
      - blackwell.md
      - sm120.md
      - amd.md
      - gfx1250.md
  - Reference:
      - API reference: api.md
      - Support by target: support.md
  - Working on TLX:
      - architecture.md
      - adding-a-primitive.md
      - adding-a-target.md
      - extending-operators.md
      - testing.md
      - fuzzing.md
