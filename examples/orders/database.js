// `query` and `placeOrder` are synchronous on SQLite, as its transactions must be, and return promises on PostgreSQL.
// Code that serves both awaits them outside a transaction, and returns their result inside one.
export const { open, isUnavailable } = await import(process.env.DATABASE_URL ? './postgres.js' : './sqlite.js')
