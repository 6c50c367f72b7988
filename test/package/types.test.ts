import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { hasOlderTool, newProject, OLDER_TOOLS, SPECIFIERS } from './project.js'

const SERVICE = `
  import { drizzle } from 'drizzle-orm/node-postgres'
  import { Kysely, PostgresDialect } from 'kysely'
  import { createLifecycle, httpServer } from 'lameduck'
  import { fromDrizzle } from 'lameduck/drizzle'
  import { fromKysely } from 'lameduck/kysely'
  import { Pool } from 'pg'
  ${SPECIFIERS.map((specifier, index) => `import type * as entry${index} from '${specifier}'`).join('\n')}

  // These compile only if lameduck sees the same set of each library's types as this file does.
  const pool = new Pool()
  fromDrizzle(drizzle(pool))
  fromKysely(new Kysely<{ orders: { id: string } }>({ dialect: new PostgresDialect({ pool }) }), pool)

  export function misuses() {
    // @ts-expect-error
    httpServer(pool)
    // @ts-expect-error
    fromDrizzle(pool)
    // @ts-expect-error
    fromKysely(pool, pool)
    // @ts-expect-error
    createLifecycle().add(pool)
  }

  const life = createLifecycle({ drainDelay: 0 })
  life.start().then(() => life.shutdown())`

const tsconfig = (options) => ({
  compilerOptions: { target: 'es2021', strict: true, skipLibCheck: true, types: ['node'], outDir: 'out', ...options },
})

const SETTINGS = [
  ['commonjs', 'node10', 'commonjs'],
  ['node16', 'node16', 'commonjs'],
  ['node16', 'node16', 'module'],
  ['esnext', 'bundler', 'module'],
]

describe.skipIf(!hasOlderTool('typescript'))('TypeScript 5', () => {
  const tsc = join(OLDER_TOOLS, 'typescript/bin/tsc')

  test('compiles a service that runs, with each module system and resolution', { timeout: 120_000 }, async () => {
    const services = SETTINGS.map(([module, moduleResolution, type]) => ({
      folder: `${module}-${moduleResolution}-${type}`,
      files: { 'package.json': { type }, 'tsconfig.json': tsconfig({ module, moduleResolution }), 'main.ts': SERVICE },
    }))
    const paths = services.flatMap(({ folder, files }) =>
      Object.entries(files).map(([name, content]) => [`${folder}/${name}`, content]),
    )
    const project = await newProject(Object.fromEntries(paths), { peers: true })
    // One build parses the libraries' declarations once for all the services.
    expect(await project.node(tsc, '--build', ...services.map(({ folder }) => folder))).toBe('')
    for (const { folder } of services)
      expect(await project.node(`${folder}/out/main.js`), folder).toContain('"exitCode":0')
  })

  test('lets an ES module hand its lifecycle to CommonJS, and finds no error in the declarations', async () => {
    const project = await newProject(
      {
        'tsconfig.json': tsconfig({ module: 'node16', target: 'es2022', skipLibCheck: false }),
        'parts.cts': `
          import { type Component, every, type Lifecycle } from 'lameduck'
          export const addTo = (life: Lifecycle): Component => life.add(every('prune', '1m', () => {}))`,
        'main.mts': `
          import { type Component, createLifecycle } from 'lameduck'
          import { addTo } from './parts.cjs'
          export const added: Component = addTo(createLifecycle())`,
      },
      { peers: true },
    )
    expect(await project.node(tsc)).toBe('')
  })
})
