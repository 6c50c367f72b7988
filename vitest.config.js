import { fileURLToPath } from 'node:url'
import { defineConfig } from 'vitest/config'
import { BaseSequencer } from 'vitest/node'

// Node reads this bundle at each start, which can triple its start-up time. The tests start thousands of processes, and
// none of them talks to a host beyond loopback.
delete process.env.NODE_EXTRA_CA_CERTS

/** These files mostly wait, for a minute or so each. Begun last, they would leave the run waiting on them alone. */
const SLOW_FILES = /kafka|orders|demo|preload\/apps|outbox-isolation|nest-gateways|stops\/generated/

class SlowFilesFirst extends BaseSequencer {
  async sort(files) {
    const isSlow = ({ moduleId }) => Number(SLOW_FILES.test(moduleId))
    return (await super.sort(files)).sort((a, b) => isSlow(b) - isSlow(a))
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
