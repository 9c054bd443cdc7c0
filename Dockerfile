ARG BASE=docker.io/library/python:3.11.13-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
COPY requirements.txt /source/
RUN python -m venv /opt/bnnverify && /opt/bnnverify/bin/pip install -r /source/requirements.txt
COPY . /source
RUN /opt/bnnverify/bin/pip install --no-deps /source

FROM ${BASE}
RUN useradd --uid 10001 --create-home bnnverify \
    && install -d -o bnnverify -g bnnverify -m 700 /data \
    && install -d -o bnnverify -g bnnverify /var/cache/bnnverify
COPY --from=build /opt/bnnverify /opt/bnnverify
ENV PATH=/opt/bnnverify/bin:/usr/local/bin:/usr/bin:/bin \
    NUMBA_CACHE_DIR=/var/cache/bnnverify \
    BNNVERIFY_HOST=0.0.0.0 \
    BNNVERIFY_PORT=8000 \
    BNNVERIFY_DATA_DIR=/data
USER 10001
WORKDIR /data
# Kernels are compiled for this machine's CPU. On another model the service compiles them again when it starts.
RUN bnnverify warm
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import os, urllib.request as r; \
r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:%s/health' % os.environ['BNNVERIFY_PORT'])"]
ENTRYPOINT ["bnnverify"]
CMD ["serve"]
