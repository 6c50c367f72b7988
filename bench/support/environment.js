import { readFileSync } from 'node:fs'
import { arch, availableParallelism, cpus, loadavg, release, totalmem, type } from 'node:os'

/** What a reader needs to repeat the figures, or to distrust them. */
export function describeEnvironment(packages) {
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`
  const versions = [...new Set(packages)].map((name) => `${name} ${versionIn(`node_modules/${name}`)}`)
  return [
    `${cpus()[0]?.model ?? 'Unknown CPU'}, ${availableParallelism()} cores, ${memory}, load ${loadavg()[0].toFixed(2)}`,
    `${type()} ${release()} ${arch()}, Node ${process.versions.node}`,
    [`lameduck ${versionIn('.')}`, ...versions].join(', '),
  ].join('\n')
}

function versionIn(folder) {
  return JSON.parse(readFileSync(new URL(`../../${folder}/package.json`, import.meta.url), 'utf8')).version
}
