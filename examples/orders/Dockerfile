FROM node:24-slim
ENV NODE_ENV=production
WORKDIR /app
# Move deploy/package.json beside this file first, as the README says.
COPY package.json ./
RUN npm install --omit=dev
COPY *.js ./
USER node
# Only for a trial run with no DATABASE_URL: this file ends with the container.
ENV ORDERS_DB=/tmp/orders.db
EXPOSE 3000
# No shell and no npm in between, so that SIGTERM reaches the service.
CMD ["node", "server.js"]
