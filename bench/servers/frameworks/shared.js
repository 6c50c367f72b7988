export const PORT = Number(process.env.PORT)
export const HOST = '127.0.0.1'
export const ROUTE = '/api/orders/:id'

export const order = (id) => ({ id, status: 'shipped' })

/** With `--lameduck`, adds the component that `describe` makes. Without it, nothing of lameduck is even loaded. */
export async function addIfAsked(server, describe = ({ httpServer }) => httpServer(server)) {
  server.keepAliveTimeout = Number(process.env.KEEP_ALIVE_MS)
  if (!process.argv.includes('--lameduck')) return
  const lameduck = await import('lameduck')
  const life = lameduck.createLifecycle()
  life.add(await describe(lameduck))
  await life.start()
}
