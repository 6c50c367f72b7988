import { readdirSync } from 'node:fs'
import { constants } from 'node:os'
import { parseArgs } from 'node:util'
import { describeEnvironment } from './support/environment.js'
import { formatTable, missesTarget } from './support/table.js'

// A suite is a file in suites/ that exports `run({ quick })`, which resolves to a list of tables (support/table.js),
// and optionally `packages`, the libraries whose versions its figures depend on.
const folder = new URL('suites/', import.meta.url)
const available = readdirSync(folder)
  .filter((file) => file.endsWith('.js'))
  .map((file) => file.slice(0, -'.js'.length))
  .sort()

function readArguments() {
  try {
    const options = { quick: { type: 'boolean', default: false } }
    const { values, positionals } = parseArgs({ options, allowPositionals: true })
    const unknown = positionals.find((name) => !available.includes(name))
    if (unknown) throw new Error(`There is no suite "${unknown}".`)
    return { quick: values.quick, names: positionals.length > 0 ? positionals : available }
  } catch (error) {
    console.error(`${error.message}\nUsage: npm run bench -- [--quick] [${available.join('] [')}]`)
    process.exit(2)
  }
}

// The drill stops its replicas at process.exit(), which an unhandled signal would skip.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
  process.on(signal, () => process.exit(128 + constants.signals[signal]))
}

const { quick, names } = readArguments()
const suites = await Promise.all(
  names.map(async (name) => ({ name, ...(await import(new URL(`${name}.js`, folder))) })),
)

console.log(describeEnvironment(suites.flatMap(({ packages = [] }) => packages)))
if (quick) console.log('Quick run: the counts are too small for the figures to mean anything.')

for (const { name, run } of suites) {
  console.log(`\n## ${name}`)
  const began = performance.now()
  try {
    const tables = await run({ quick })
    for (const table of tables) console.log(`\n${formatTable(table)}`)
    if (!quick && tables.some(missesTarget)) process.exitCode ??= 1
  } catch (error) {
    console.error(error)
    process.exitCode = 2
  }
  console.log(`\n${name} took ${Math.round((performance.now() - began) / 1000)} s`)
}
