const { DATABASE_URL, ORDERS_DB, NODE_ENV } = process.env
// With an empty secret, each container would otherwise take orders into a file that ends with it.
if (NODE_ENV === 'production' && !DATABASE_URL && !ORDERS_DB) {
  throw new Error('Set DATABASE_URL, or ORDERS_DB to a file on a volume.')
}

// `query` and `placeOrder` are synchronous on SQLite, as its transactions must be, and return promises on PostgreSQL.
// Code that serves both awaits them outside a transaction, and returns their result inside one.
export const { open, isUnavailable } = await import(DATABASE_URL ? './postgres.js' : './sqlite.js')
