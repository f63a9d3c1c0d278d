FROM node:22-bookworm-slim AS clis
# The versions that the tests run, as in the Makefile.
ARG VENDOR_CLIS="@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0 opencode-ai@1.19.5"
WORKDIR /opt/clis
RUN echo '{"allowScripts": {"@anthropic-ai/claude-code": true, "opencode-ai": true}}' > package.json \
    && npm install --no-package-lock --no-audit --no-fund $VENDOR_CLIS

FROM python:3.13-slim-bookworm AS package
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY okstra_workers okstra_workers
RUN python -m venv /opt/okstra && /opt/okstra/bin/pip install --no-cache-dir -c constraints.txt . uv

FROM python:3.13-slim-bookworm
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git libstdc++6 make openssh-client ripgrep \
    && rm -rf /var/lib/apt/lists/* \
    && ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
    && ln -s ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx \
    && useradd --create-home --uid 10001 okstra \
    && install -d -o okstra -g okstra -m 700 /var/lib/okstra-workers
COPY --from=clis /usr/local/bin/node /usr/local/bin/node
COPY --from=clis /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
COPY --from=clis /opt/clis /opt/clis
COPY --from=package /opt/okstra /opt/okstra
ENV PATH=/opt/okstra/bin:/opt/clis/node_modules/.bin:$PATH \
    OKSTRA_WORKERS_STATE_DIR=/var/lib/okstra-workers
USER 10001
WORKDIR /home/okstra
CMD ["okstra-workers", "worker"]
