# Publishes the docs, and under live/ the explorer that runs in a browser.
# In the repository's settings, set the source of Pages to "GitHub Actions".
name: Pages

on:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      models:
        description: The explorer's models, with spaces between them
        default: gpt2 google-t5/t5-small

permissions:
  contents: read

concurrency:
  group: pages

jobs:
  build:
    runs-on: ubuntu-latest
    env:
      MODELS: ${{ inputs.models || 'gpt2 google-t5/t5-small' }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install ".[site,docs]"
      - run: mkdocs build --strict --site-dir public
      - run: |
          read -ra names <<<"$MODELS"
          glassformer site --output public/live "${names[@]/#/--model=}"
      - uses: actions/upload-pages-artifact@v4
        with:
          path: public

  deploy:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}live/
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
