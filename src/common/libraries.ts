import { existsSync, readFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { join } from 'node:path'
import { LameduckError } from './errors.js'

/** Returns the version of the service's copy of a library, or undefined if it has no manifest, as in a bundle. */
function installedVersion(library: string): string | undefined {
  // A library's export map may hide its manifest from require().
  const manifest = [import.meta.url, join(process.cwd(), 'index.js')]
    .flatMap((from) => (from && createRequire(from).resolve.paths(library)) || [])
    .map((folder) => join(folder, library, 'package.json'))
    .find((path) => existsSync(path))
  return manifest && JSON.parse(readFileSync(manifest, 'utf8')).version
}

/**
 * Returns the error for a library that lacks something which `owner` relies on. An adapter finds the lack in the
 * object it was given, because the installed version may belong to another copy.
 *
 * @example
 * throw unsupportedLibrary('fastifyApp', 'fastify', '4.29 or later', 'it has no preClose hooks')
 */
export function unsupportedLibrary(owner: string, library: string, needed: string, problem: string): LameduckError {
  const found = installedVersion(library) ?? 'of an unknown version'
  return new LameduckError(
    'LAMEDUCK_UNSUPPORTED_LIBRARY',
    `${owner} cannot work with ${library} ${found}: ${problem}. It needs ${library} ${needed}.`,
  )
}
