/** An HTTP/1.1 response, or an HTTP/2 one with its stream. */
interface NodeResponse {
  readonly destroyed?: boolean
  readonly stream?: { readonly destroyed: boolean }
  destroy(): unknown
}

/**
 * Hono middleware that tells `httpServer` when a handler whose client has left is done. Hono says nothing if that
 * handler returns a streamed body, which holds the stop until its wait runs out. Add it first.
 *
 * @example
 * app.use(endAbandoned())
 */
export function endAbandoned(): (context: { env: unknown }, next: () => Promise<void>) => Promise<void> {
  return async (context, next) => {
    try {
      await next()
    } finally {
      // There is none in app.request(), or outside Node.
      const response = (context.env as { outgoing?: NodeResponse } | undefined)?.outgoing
      // Not end(): Hono goes on to write the headers, which would then throw.
      if (response?.destroyed || response?.stream?.destroyed) response.destroy()
    }
  }
}
