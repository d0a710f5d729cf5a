# From the repository's root: docker build -f docker/Dockerfile -t ckptlens .
# The base needs Python 3.11 or later as `python3`, with venv, and CA certificates.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/ckptlens/bin:$PATH
# Dependencies come first, so that a change to the sources does not install them again.
COPY docker/requirements.txt /src/
RUN python3 -m venv /opt/ckptlens \
    && pip install --no-deps --only-binary :all: --requirement /src/requirements.txt
COPY . /src/
RUN pip install --no-deps /src && pip check

FROM ${BASE_IMAGE}
# The files stay root's, so the service cannot change its own code.
COPY --from=build /opt/ckptlens /opt/ckptlens
COPY docker/healthcheck.py /opt/ckptlens/
RUN useradd --uid 10001 --user-group --create-home --no-log-init ckptlens
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /home/ckptlens
# Beyond loopback, the service starts only with CKPTLENS_TOKEN or CKPTLENS_ALLOW_ANONYMOUS=1.
ENV PATH=/opt/ckptlens/bin:$PATH HOME=/home/ckptlens CKPTLENS_HOST=0.0.0.0 CKPTLENS_PORT=8000
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=20s \
    CMD ["python3", "-I", "/opt/ckptlens/healthcheck.py"]
ENTRYPOINT ["ckptlens"]
CMD ["serve"]
