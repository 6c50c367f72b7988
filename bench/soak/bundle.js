import { fileURLToPath } from 'node:url'
import { build } from 'esbuild'

const pathOf = (relative) => fileURLToPath(new URL(relative, import.meta.url))

/** The reference service in one file. Finding and loading its modules hundreds of times would be most of the run. */
export async function bundleService() {
  const outfile = pathOf('../../node_modules/.cache/lameduck/orders.mjs')
  await build({
    entryPoints: [pathOf('../../examples/orders/server.js')],
    outfile,
    bundle: true,
    platform: 'node',
    format: 'esm',
    external: ['pg-native', 'libsql'],
    banner: { js: "const require = process.getBuiltinModule('node:module').createRequire(import.meta.url)" },
    logLevel: 'error',
  })
  return outfile
}
