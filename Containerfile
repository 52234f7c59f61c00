# Scenewise for a NAS or a mini PC. See docs/container.md.
ARG BASE_IMAGE=python:3.14-slim

FROM $BASE_IMAGE AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE NOTICE ./
COPY constraints constraints
COPY edge edge
COPY trainer trainer
COPY models models
# pip reads the first variable before 25.3, and the second from then on.
RUN pins=/source/constraints/device-$(python3 -c 'import sys; print(*sys.version_info[:2], sep=".")').txt \
    && python3 -m venv /opt/scenewise \
    && PIP_CONSTRAINT=$pins PIP_BUILD_CONSTRAINT=$pins /opt/scenewise/bin/pip install --no-cache-dir .

FROM $BASE_IMAGE
COPY --from=build /opt/scenewise /opt/scenewise
# Every command uses /var/lib/scenewise as its state directory, because it exists.
RUN useradd --uid 1000 --user-group --no-create-home --home-dir /tmp scenewise \
    && install -d -m 700 -o scenewise -g scenewise /var/lib/scenewise
ENV PATH=/opt/scenewise/bin:$PATH
USER 1000:1000
VOLUME /var/lib/scenewise
EXPOSE 8080
HEALTHCHECK --interval=60s --timeout=30s --start-period=120s \
    CMD python3 -m scenewise.device.probe scenewise.service | grep -q ' service$'
ENTRYPOINT ["scenewise"]
CMD ["run"]
