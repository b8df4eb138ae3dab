# This image has not been built or run by the project: its tests have no Docker engine.
FROM node:26-bookworm AS build
WORKDIR /app
COPY . .
RUN npm ci && npm prune --omit=dev --ignore-scripts

FROM node:26-bookworm-slim
WORKDIR /app
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
RUN install -d -o node -g node -m 700 /data /keys
USER node
# Separate volumes, so that restoring /data does not also roll back the tree head that is recorded in /keys.
VOLUME ["/data", "/keys"]
# A container binds a non-loopback address, so `serve` starts only with BEFOREHAND_TLS_CERT and BEFOREHAND_TLS_KEY, with an
# https BEFOREHAND_URL behind a TLS proxy, or as `serve --insecure-http`.
ENV BEFOREHAND_DATA=/data BEFOREHAND_KEYS=/keys BEFOREHAND_HOST=0.0.0.0
EXPOSE 8080
ENTRYPOINT ["node", "dist/beforehand.cjs"]
CMD ["serve"]
