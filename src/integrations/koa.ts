interface KoaContext {
  readonly writable: boolean
  readonly respond?: boolean | undefined
  readonly res: { end(): unknown }
}

/**
 * Returns Koa middleware that tells `httpServer` as soon as a handler whose client has left is done. Add it first.
 *
 * Koa does not end the response if such a handler throws, and older versions never end it. Without this middleware, the
 * stop then waits until the garbage collector shows that the handler is gone.
 *
 * @example
 * app.use(endAbandoned())
 */
export function endAbandoned(): (context: KoaContext, next: () => Promise<unknown>) => Promise<void> {
  return async (context, next) => {
    try {
      await next()
    } finally {
      // A handler that bypasses Koa may still be at work, and ends the response itself.
      if (!context.writable && context.respond !== false) context.res.end()
    }
  }
}
