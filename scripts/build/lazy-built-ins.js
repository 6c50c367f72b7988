/** Together these take longer to load than all of the library's own code. Node has loaded most others already. */
const SLOW_BUILT_INS = [
  'async_hooks',
  'cluster',
  'diagnostics_channel',
  'http',
  'https',
  'http2',
  'module',
  'net',
  'os',
  'perf_hooks',
  'tty',
  'v8',
  'vm',
  'worker_threads',
]

const REQUIRE = new RegExp(`^let (\\S+) = (require\\("node:(?:${SLOW_BUILT_INS.join('|')})"\\));$`, 'gm')

/**
 * Makes a CommonJS chunk load a slow built-in when it is first used, while the source keeps its plain imports. The
 * variable starts as a proxy, whose first read puts the real module in its place, so later reads cost nothing.
 */
export const lazyBuiltIns = {
  name: 'lazy-built-ins',
  renderChunk(code) {
    let result = code
    for (const [declaration, variable, required] of code.matchAll(REQUIRE)) {
      // A default import is wrapped on a line of its own, which would read the proxy at once.
      const wrapping = code.split('\n').find((line) => line.startsWith(`${variable} = `)) ?? ''
      const load = wrapping ? wrapping.slice(`${variable} = `.length, -1).replace(variable, required) : required
      const lazy = `let ${variable} = new Proxy({}, { get: (_, name) => (${variable} = ${load})[name] });`
      result = result.replace(wrapping, '').replace(declaration, () => lazy)
    }
    return result
  },
}
