FROM node:24-slim
ENV NODE_ENV=production
WORKDIR /app
# Move deploy/package.json beside this file and install once, as the README says.
COPY package.json package-lock.json ./
RUN npm ci --omit=dev
COPY *.js ./
USER node
EXPOSE 3000
# No shell and no npm in between, so that SIGTERM reaches the service.
CMD ["node", "server.js"]
