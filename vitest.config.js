import { fileURLToPath } from 'node:url'
import { defineConfig } from 'vitest/config'

const root = fileURLToPath(new URL('.', import.meta.url)).replace(/[^\w/]/g, '\\$&')

export default defineConfig({
  test: {
    include: ['src/**/*.test.ts', 'test/**/*.test.ts'],
    globalSetup: 'test/support/once-per-run.js',
    // The built files are loaded by Node itself, as they are in a service.
    server: { deps: { external: [new RegExp(`${root}(build|dist)/`)] } },
    // Most tests wait on child processes, so they need more time than CPU.
    testTimeout: 60_000,
    hookTimeout: 60_000,
    maxWorkers: 2,
    maxConcurrency: 3,
  },
})
