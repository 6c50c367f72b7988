import { fileURLToPath } from 'node:url'
import { defineConfig } from 'vitest/config'
import { BaseSequencer } from 'vitest/node'

// Node reads this bundle at each start, which can triple its start-up time. The tests start thousands of processes, and
// none of them talks to a host beyond loopback.
delete process.env.NODE_EXTRA_CA_CERTS

/** Files that match these patterns begin first, in this order. Begun last, they would leave the run waiting on them alone. */
const FIRST_FILES = [
  // These wait for over a minute, and use little CPU.
  /consumers\/kafka/,
  // These use the CPU that is spare meanwhile.
  /package\/|check\/helm|store\/(transactions|settings|keys)|http\/in-flight/,
  // These take about a minute each.
  /orders|demo|preload\/apps|outbox-isolation|nest-(gateways|microservices)|stops\/generated/,
]

class SlowFilesFirst extends BaseSequencer {
  async sort(files) {
    const sorted = await super.sort(files)
    const first = FIRST_FILES.flatMap((pattern) => sorted.filter(({ moduleId }) => pattern.test(moduleId)))
    return [...new Set([...first, ...sorted])]
  }
}

const root = fileURLToPath(new URL('.', import.meta.url)).replace(/[^\w/]/g, '\\$&')

export default defineConfig({
  test: {
    include: ['src/**/*.test.ts', 'test/**/*.test.ts'],
    isolate: false,
    setupFiles: 'test/support/between-files.js',
    globalSetup: 'test/support/once-per-run.js',
    // The built files are loaded by Node itself, as they are in a service.
    server: { deps: { external: [new RegExp(`${root}(build|dist)/`)] } },
    // Most tests wait on child processes, so they need more time than CPU.
    testTimeout: 60_000,
    hookTimeout: 60_000,
    sequence: { sequencer: SlowFilesFirst },
    maxWorkers: 5,
    maxConcurrency: 3,
  },
})
