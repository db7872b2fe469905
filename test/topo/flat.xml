<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x3" complete_nodeset="0x3">
    <info name="Description" value="A guest that sees three GPUs and three NICs of nic_per_gpu.xml on one bus, near no node"/>
    <object type="Package" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
      <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
    </object>
    <object type="Package" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2">
      <object type="NUMANode" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
    </object>
    <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[00-ff]">
      <object type="PCIDev" pci_busid="0000:13:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
      <object type="PCIDev" pci_busid="0000:14:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
        <object type="OSDev" name="ib_a" osdev_type="3"/>
      </object>
      <object type="PCIDev" pci_busid="0000:17:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
      <object type="PCIDev" pci_busid="0000:18:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
        <object type="OSDev" name="ib_b" osdev_type="3"/>
      </object>
      <object type="PCIDev" pci_busid="0000:53:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
      <object type="PCIDev" pci_busid="0000:54:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
        <object type="OSDev" name="ib_c" osdev_type="3"/>
      </object>
    </object>
  </object>
</topology>
