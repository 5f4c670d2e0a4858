# This file has not been built by the project's tests, which have no Docker engine.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN useradd --system --uid 7701 --user-group waxwing && install -d -o waxwing -g waxwing -m 700 /var/lib/waxwing
COPY --from=build /source/target/release/waxwing /usr/bin/
USER 7701
ENV WAXWING_DATA_DIR=/var/lib/waxwing
VOLUME /var/lib/waxwing
EXPOSE 7701 7801
ENTRYPOINT ["waxwing"]
CMD ["serve"]
