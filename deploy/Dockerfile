# From the repository's root: docker build -f deploy/Dockerfile -t weir .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --release && cp target/release/weir /weir

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 weir \
    && useradd --uid 10001 --gid weir --no-create-home --shell /usr/sbin/nologin weir \
    && install -d -o weir -g weir /var/lib/weir
COPY --from=build /weir /usr/local/bin/weir

# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /var/lib/weir
VOLUME /var/lib/weir
# Variables beat the config file, so change these two with variables or flags.
ENV WEIR_LISTEN=0.0.0.0:8080 WEIR_DATA_DIR=/var/lib/weir
EXPOSE 8080
# With [tls], replace this check with one that uses https.
HEALTHCHECK --interval=10s CMD ["curl", "--fail", "--silent", "http://127.0.0.1:8080/healthz"]
ENTRYPOINT ["weir"]
CMD ["serve"]
