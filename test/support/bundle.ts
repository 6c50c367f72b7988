import { mkdtempSync, rmSync } from 'node:fs'
import { basename, join } from 'node:path'
import { build } from 'rolldown'
import { afterAll } from 'vitest'
import { ROOT } from './service.js'

/** lameduck must share these libraries with the service, or they find files by their own location. */
const NOT_BUNDLED = /^(lameduck|bullmq|ioredis|ws|amqplib|amqp-connection-manager|cron|@grpc\/[^/]+)(\/|$)/

/**
 * Bundles a service for the current test file, and resolves to the script. Nest has hundreds of files, and finding them
 * takes two thirds of a service's start.
 */
export async function bundled(script: string): Promise<string> {
  // The bundle lies inside the project, so that it can import lameduck.
  const dir = mkdtempSync(join(ROOT, 'build/bundle-'))
  afterAll(() => rmSync(dir, { recursive: true }))
  const output = { dir, format: 'esm', keepNames: true, comments: false } as const
  // Nest imports each optional package that it supports, and the bundler would warn of those that are not installed.
  await build({ input: join(ROOT, script), platform: 'node', external: NOT_BUNDLED, logLevel: 'silent', output })
  return join(dir, basename(script))
}
