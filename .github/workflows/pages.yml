# Publishes the docs, and under live/ the explorer that runs in a browser.
# In the repository's settings, set the source of Pages to "GitHub Actions".
name: Pages

on:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      models:
        description: The explorer's models, with spaces between them. Leave it empty to keep them

permissions:
  contents: read

concurrency:
  group: pages

jobs:
  build:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pages: read
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install ".[site,docs]"
      - run: mkdocs build --strict --site-dir public
      - name: Keep the published models, unless others are named
        env:
          GH_TOKEN: ${{ github.token }}
          MODELS: ${{ inputs.models }}
        run: |
          if [ -z "$MODELS" ]; then
            url=$(gh api "repos/$GITHUB_REPOSITORY/pages" --jq .html_url)
            case $(curl -sSL --retry 3 -o published -w '%{http_code}' "${url%/}/models.txt") in
              200) MODELS=$(cat published) ;;
              404) MODELS="gpt2 google-t5/t5-small" ;;
              *) echo "Could not read which models $url has." >&2 && exit 1 ;;
            esac
          fi
          echo "$MODELS" >public/models.txt
      - run: |
          read -ra names <public/models.txt
          glassformer site --output public/live "${names[@]/#/--model=}"
      - uses: actions/upload-pages-artifact@v5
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
        uses: actions/deploy-pages@v5
