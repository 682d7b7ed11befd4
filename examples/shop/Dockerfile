# From the repository's root: docker build --file examples/shop/Dockerfile --tag shop:0.1.0 .
FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package shop

FROM debian:trixie-slim
COPY --from=build /source/target/release/shop /source/target/release/shop-setup /usr/local/bin/
USER 65532:65532
ENV HTTP_ADDRESS=0.0.0.0:8080 GRPC_ADDRESS=0.0.0.0:50051 ADMIN_ADDRESS=0.0.0.0:8081
EXPOSE 8080 50051 8081
# The exec form makes the shop PID 1. A shell in its place would not pass SIGTERM on.
ENTRYPOINT ["shop"]
