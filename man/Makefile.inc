# Every page and alias is in dist_man_MANS.
