import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { ROOT } from '../support/service.js'

export const read = (path: string) => readFileSync(join(ROOT, path), 'utf8')

/** The first group of every match. */
export const captures = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map((match) => match[1])

/** The paths of the product's source files, without its tests. */
export const SOURCES = readdirSync(join(ROOT, 'src'), { recursive: true, encoding: 'utf8' })
  .filter((path) => path.endsWith('.ts') && !path.endsWith('.test.ts'))
  .map((path) => join('src', path))
