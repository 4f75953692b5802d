FROM rust:1.100-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin evenkeel
# The program and the few libraries that it loads: no shell and no package manager.
RUN install -D target/release/evenkeel /image/usr/local/bin/evenkeel \
    && ldd target/release/evenkeel | grep -o '/[^ ]*' | xargs cp --parents --dereference --target-directory=/image

FROM scratch
COPY --from=build /image /
COPY LICENSE /LICENSE
ENV PATH=/usr/local/bin
# By number, so that a kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["evenkeel"]
CMD ["--help"]
