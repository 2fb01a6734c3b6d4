# The chart's image, with tpv-oom and the TPV that it needs. docs/deploying.md has the commands.
ARG GALAXY_IMAGE
FROM ${GALAXY_IMAGE}
COPY tpv_oom-*.whl /tmp/
RUN /galaxy/server/.venv/bin/python -m pip install --no-cache-dir /tmp/tpv_oom-*.whl
