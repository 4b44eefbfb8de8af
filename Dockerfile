FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked -p tokenweir && cp target/release/tokenweir /usr/local/bin/

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /data --create-home tokenweir
COPY --from=build /usr/local/bin/tokenweir /usr/local/bin/
USER 10001
ENV HOME=/data TOKENWEIR_HOST=0.0.0.0
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["tokenweir"]
CMD ["serve"]
