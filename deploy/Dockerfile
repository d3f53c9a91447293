# The client without the embedded engine. From the repository's root: docker build -f deploy/Dockerfile -t paribench:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --no-default-features --path . --root /installed

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 paribench
COPY --from=build /installed/bin/paribench /usr/local/bin/
USER 1000
WORKDIR /home/paribench
ENTRYPOINT ["paribench"]
