ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
WORKDIR /src
COPY constraints.txt pyproject.toml README.md ./
COPY daemon daemon
COPY sandbox sandbox
RUN python -m venv /opt/spanscore/venv \
 && /opt/spanscore/venv/bin/pip install --no-cache-dir --constraint constraints.txt '.[msk]'

FROM ${PYTHON_IMAGE}
# The jail needs libseccomp. tini reaps workers that outlive their parent.
# The base image has no bytecode, and a read-only container could never write it.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends libseccomp2 tini \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --home-dir /nonexistent --shell /usr/sbin/nologin spanscore \
 && python -m compileall -q -x '/(tests?|site-packages)/' /usr/local/lib
COPY --from=build /opt/spanscore /opt/spanscore
ENV PATH=/opt/spanscore/venv/bin:$PATH \
    SPANSCORE_CACHE_DIR=/opt/spanscore/cache \
    SPANSCORE_SERVER__LISTEN=0.0.0.0:9464
USER 10001:10001
EXPOSE 9464
ENTRYPOINT ["tini", "--", "spanscore"]
CMD ["run", "-c", "/etc/spanscore/spanscore.yaml"]
